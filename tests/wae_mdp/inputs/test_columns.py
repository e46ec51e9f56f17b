import gym
import numpy as np
import pytest

from policies.spaces.observations import ObservationLayout
from wae_mdp.inputs.columns import Columns, spelt_out
from wae_support.errors import InputError

LAYOUT = ObservationLayout(
    gym.spaces.Dict(
        camera=gym.spaces.Box(0, 255, (8, 8, 1), np.uint8),
        gear=gym.spaces.Discrete(3),
        state=gym.spaces.Box(-1, 1, (3,)),
    )
)


def test_names_skip_images_and_blanks():
    columns = Columns(LAYOUT, " gear ,,<b>vitesse é</b>,")
    assert columns.names == ["gear", "obs['state'][0]", "<b>vitesse é</b>", "obs['state'][2]"]
    assert columns.named == {"gear": "obs['gear']", "<b>vitesse é</b>": "obs['state'][1]"}
    assert columns.is_discrete.tolist() == [True, False, False, False]
    assert columns.of(np.arange(68.0)[None]).tolist() == [[64, 65, 66, 67]]


@pytest.mark.parametrize(
    ("given", "message"),
    [("a,b,c,d,e", "5 names"), ("a,a", "'a' is taken"), ("obs", "taken"), ("a\nb", "one line")],
)
def test_bad_names_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        Columns(LAYOUT, given)


def test_a_label_may_use_names_but_texts_and_functions_stay():
    named = {"é": "obs[0]", "max": "obs[1]"}
    text = 'max(é, max) > é and info["é"] == "max"'
    assert spelt_out(text, named) == 'max(obs[0], obs[1]) > obs[0] and info["é"] == "max"'
    assert spelt_out("module:é", named) == "module:é"
