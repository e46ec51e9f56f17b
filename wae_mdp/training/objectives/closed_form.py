"""The WAE-MDP's objective without critics.

Under the 0/1 metric on codes the Wasserstein distance is total variation, and the flow gives
exact probabilities, so L_P ≤ E[1 − P̄] ≤ E[−log P̄]. The prior and π̄ are fitted by likelihood too.
"""

import numpy as np
import tensorflow as tf

from policies.networks.layers import Mlp, mlp
from reinforcement_learning.learning.distances import bisimulation_loss
from reinforcement_learning.learning.learner import Term, Terms, cosine, split_seed
from wae_mdp.latent.distributions import centre, hard_bits, hard_choice, straight_through
from wae_mdp.latent.model import SMALL
from wae_mdp.training.objectives.base import Encoded, Endpoints, ModelObjective, mean, squared_norm
from wae_mdp.training.samples import Samples

FIRST_NOISE, LAST_NOISE = 0.02, 1e-4  # the scale of the encoder's logistic noise, over a cycle
WARM_UP, FIRST_RATE = 0.02, 0.01  # as shares of a cycle, and of the learning rate
# The easiest next code to predict is a constant one, so only part of that gradient passes.
NEXT_CODE_GRADIENT = 0.3
# Past this logit a bit's gradient is too small to bring it back, so a penalty does.
SATURATION, SATURATION_WEIGHT = 5.0, 1e-3
# Where the teacher's action jumps inside a state, a squared error would take the middle of the
# two sides. An error that is linear past this size takes one of them.
HUBER = 0.2
C_R, C_T, EMBEDDING_SIZE = 0.2, 0.9, 8  # of the bisimulation metric
PRIORITY_EXPONENT = 0.3  # rare codes, such as those of a swing-up, decide much of the return
DETACHED_ROWS = 64  # of a batch: enough for a network that passes no gradient to the encoder


class ClosedForm(ModelObjective):
    """Hard bits forward and relaxed ones backward: the model that is trained is the one deployed.

    Each cycle anneals the learning rate to zero. Another follows only while the latent policy is
    behind its teacher.
    """

    greedy = restarts = True

    def _build(self, rng: np.random.Generator) -> list[tf.Variable]:
        self._embedding = mlp(self.model.size, SMALL, EMBEDDING_SIZE, "relu", rng)
        return list(self._embedding.variables)

    def rate(self, step: tf.Tensor) -> tf.Tensor:
        cycle, progress = self._cycle(step)
        warm = tf.minimum(1.0, progress / WARM_UP + FIRST_RATE)
        return self.learning_rate * warm * cosine(progress) / tf.sqrt(1 + cycle)

    def priority_exponents(self, step: int) -> tuple[float, float]:
        return PRIORITY_EXPONENT, 0.0

    def _cycle(self, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        length = float(min(self.training.cycle, self.training.max_steps))
        return step // length, step % length / length

    def _terms(self, batch: Samples, step: tf.Tensor, seed: tf.Tensor) -> tuple[Terms, Encoded]:
        model, weights, seeds = self.model, self.settings, split_seed(seed, 2)
        _, progress = self._cycle(step)
        noise = LAST_NOISE + FIRST_NOISE * (1 - progress)
        ends = Endpoints.of(model, batch)
        encoder = model.encoder_distribution(ends.logits, model.settings.encoder_temperature, noise)
        free = hard_bits(encoder.sample(seed=seeds[0]))
        code, next_code = tf.split(model.code(ends.exact, free), 2)
        latent_action = self._encode_action(code, batch.action, seeds[1])

        not_reset = 1 - batch.exact[:, 0]
        imitation = mean(self._imitation(batch, code, seeds[1]), not_reset)
        error = model.predict_reward(code, latent_action) - batch.reward
        reward = mean(tf.abs(error / model.reward_scale.scale), batch.real)
        target = straight_through(next_code, NEXT_CODE_GRADIENT * next_code)
        transition = -model.transition_distribution(code, latent_action).log_prob(target)
        detached = tf.stop_gradient(code[:DETACHED_ROWS])
        steady_state = -model.prior_distribution(detached.shape[0]).log_prob(detached)
        saturation = tf.square(tf.nn.relu(tf.abs(ends.logits) - SATURATION))
        terms = {
            "imitation": Term(imitation, weights.imitation_weight),
            "reward": Term(reward, weights.reward_weight),
            "transition": Term(tf.reduce_mean(transition), weights.transition_weight),
            "steady_state": Term(tf.reduce_mean(steady_state), weights.steady_state_weight),
            "saturation": Term(tf.reduce_mean(saturation), SATURATION_WEIGHT),
            "reconstruction": self._reconstruction(ends, code),
        }
        if weights.bisimulation_weight:
            bisimulation = self._bisimulation(batch, code, next_code)
            terms["bisimulation"] = Term(bisimulation, weights.bisimulation_weight)
        if weights.sparsity_weight and isinstance(model.encoder, Mlp):
            group_lasso = tf.reduce_sum(model.encoder.input_norms())
            terms["sparsity"] = Term(group_lasso, weights.sparsity_weight)
        return terms, Encoded(code, latent_action, next_code)

    def _encode_action(self, code: tf.Tensor, action: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        model = self.model
        encoder = model.action_distribution(code, action, model.settings.action_temperature)
        sample = encoder.sample(seed=seed)
        return sample if model.action_encoder is None else hard_choice(sample)

    def _reconstruction(self, ends: Endpoints, code: tf.Tensor) -> Term:
        """Without a weight only the decoder learns from it, so that no bit is spent on noise."""
        weight = self.settings.reconstruction_weight
        code = code if weight else tf.stop_gradient(code[:DETACHED_ROWS])
        error = self.model.decode_state(code) - ends.features[: code.shape[0]]
        not_reset = 1 - ends.exact[: code.shape[0], 0]
        return Term(mean(squared_norm(error), not_reset) / self.model.feature_size, weight or 1.0)

    def _bisimulation(self, batch: Samples, code: tf.Tensor, next_code: tf.Tensor) -> tf.Tensor:
        """Embedded codes are as far apart as their futures: rewards, labels and endings."""
        model = self.model
        here, there = tf.split(self._embedding(centre(tf.concat([code, next_code], 0))), 2)
        seen = tf.concat([model.reward_scale(batch.reward[:, None]), batch.exact, batch.outcome], 1)
        return bisimulation_loss(here, seen, there, C_R, C_T)

    def _imitation(self, batch: Samples, code: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """[B] −log π̄ of the teacher's latent action, and ψ's error in decoding it."""
        model = self.model
        target = self._encode_action(code, batch.teacher_action, seed)
        loss = -model.policy_distribution(code).log_prob(target)
        if not model.actions.discrete:
            error = model.decode_action(code, target) - model.action_features(batch.teacher_action)
            loss += tf.reduce_mean(tf.sqrt(tf.square(error) + HUBER**2) - HUBER, -1)
        return loss
