"""The WAE-MDP's objective without critics.

Under the 0/1 metric on codes the Wasserstein distance is total variation, and the flow gives
exact probabilities, so L_P ≤ E[1 − P̄] ≤ E[−log P̄]. The prior and π̄ are fitted by likelihood too.
"""

import functools

import tensorflow as tf

from wae_mdp.distributions import hard_bits, hard_choice
from wae_mdp.learner import Term, Terms, cosine, split_seed
from wae_mdp.model import centre, context
from wae_mdp.objectives.base import Encoded, ModelObjective, Pair, mean, squared_norm
from wae_mdp.samples import Samples


class ClosedForm(ModelObjective):
    """Hard bits forward, with noise that fades over each cycle: what is trained is deployed."""

    greedy = True

    def rate(self, step: tf.Tensor) -> tf.Tensor:
        cycle, progress = self._cycle(step)
        warm = tf.minimum(1.0, progress * 50 + 0.01)
        return self.learning_rate * warm * cosine(progress) / tf.sqrt(1 + cycle)

    def _cycle(self, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        length = float(min(self.training.cycle_steps, self.training.max_steps))
        return step // length, step % length / length

    def _terms(self, batch: Samples, step: tf.Tensor, seed: tf.Tensor) -> tuple[Terms, Encoded]:
        model, weights, seeds = self.model, self.settings, split_seed(seed, 2)
        cycle, progress = self._cycle(step)
        noise = tf.maximum(1 - progress / 0.7, 1e-3)
        pair = Pair.of(model, batch)
        free = hard_bits(pair.logits, model.settings.encoder_temperature, noise, seeds[0])
        code, next_code = tf.split(model.code(pair.exact, free), 2)
        choose = functools.partial(
            hard_choice, temperature=model.settings.action_temperature, seed=seeds[1]
        )
        latent_action = model.encode_action(code, batch.action, choose)

        alive = 1 - batch.exact[:, 0]
        error = model.decoder(centre(code)) - tf.split(pair.features, 2)[0]
        reward_error = model.predict_reward(code, latent_action) - batch.reward
        reward_error /= model.reward_scale.scale
        transition = -model.transitions.log_prob(next_code, context(code, latent_action))
        steady_state = -model.prior.log_prob(code, code[:, :0])
        imitation = self._imitation(batch, code, choose)
        terms = {
            "imitation": Term(mean(imitation, alive), weights.imitation_weight),
            "reconstruction": Term(
                mean(squared_norm(error), alive) / model.feature_size, weights.reconstruction_weight
            ),
            "reward": Term(mean(tf.abs(reward_error), batch.real), weights.reward_weight),
            "transition": Term(tf.reduce_mean(transition), weights.transition_weight),
            "steady_state": Term(tf.reduce_mean(steady_state), weights.steady_state_weight),
        }
        return terms, Encoded(code, latent_action, next_code)

    def _imitation(self, batch: Samples, code: tf.Tensor, choose: functools.partial) -> tf.Tensor:
        """[B] π̄'s surprise at the teacher's latent action, and ψ's error in decoding it."""
        model = self.model
        wanted = model.encode_action(code, batch.teacher_action, choose)
        loss = -tf.reduce_sum(wanted * tf.nn.log_softmax(model.policy_logits(code)), -1)
        if not model.actions.discrete:
            error = model.decode_action(code, wanted) - model.action_features(batch.teacher_action)
            loss += squared_norm(error) / model.action_size
        return loss
