"""Simulators and teachers that misbehave, or hold their own classes. They need only gymnasium."""

import collections
import ctypes
import dataclasses
import enum
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

LIMIT, BAD_STEP = 5, 3


class Tide(gymnasium.Env):
    """A boat runs aground at step 2 with chance 0.3, and whenever it is steered to port."""

    observation_space = spaces.Box(-9, 9, (2,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.episode, self.shallow = 0, seed, self.np_random.random() < 0.3
        return self.depths(), self.log(False)

    def step(self, action):
        self.time += 1
        aground = bool(self.shallow and self.time == 2 or action == 1)
        return self.depths(), np.float32(self.time), aground, False, self.log(aground)

    def depths(self):
        return self.np_random.random(2, np.float32)

    def log(self, aground):
        return {"aground": aground}


class Event(enum.Enum):
    CALM, AGROUND = "calm", "aground"


class Level(enum.IntEnum):
    LOW, HIGH = 0, 7


@dataclasses.dataclass
class Hull:
    breached: bool
    event: Event


class Ledger:
    def __init__(self, aground):
        self.aground = aground

    def __getitem__(self, key):
        return {"damage": np.float32(0.1) * self.aground}[key]


Fix = collections.namedtuple("Fix", "east north")


class Logged(Tide):
    """Its observations are nested, and its `info` holds the user's own classes."""

    observation_space = spaces.Dict(
        {
            "depths": Tide.observation_space,
            "call": spaces.Text(5),
            "pair": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        }
    )

    def depths(self):
        pair = np.int64(self.time % 3 - 1), np.int8([self.shallow, 1])
        return {"pair": pair, "depths": super().depths(), "call": "ahoy"}

    def log(self, aground):
        event = Event.AGROUND if aground else Event.CALM
        return {
            "event": event,
            "level": Level.HIGH if aground else Level.LOW,
            "hull": Hull(aground, event),
            "ledger": Ledger(aground),
            "fix": Fix(2**60 + aground, [0.5, float(aground)]),
            "deck": collections.OrderedDict(wet=np.bool_(aground), word=np.str_(event.value)),
            "ahead": Event.AGROUND if self.shallow else Event.CALM,
            "callback": lambda: None,
        }


def misbehave(how):
    if how == "raises":
        raise ValueError("the rudder broke")
    if how == "calls exit":
        sys.exit(0)
    if how == "exits":
        os._exit(0)
    if how == "segfaults":
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "is slow":
        time.sleep(0.02)
    while how == "hangs":
        try:  # noqa: SIM105
            time.sleep(9)
        except Exception:
            pass
    while how == "hangs in C":  # it keeps Python's lock, and no signal ends the call
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ctypes.PyDLL(None).sleep(999)


def trouble(where):
    """The file that TROUBLE names holds `where:how`, from when it should begin."""
    path = Path(os.environ.get("TROUBLE", "no file"))
    place, _, how = (path.read_text() if path.exists() else "").partition(":")
    is_worker = "_wae_mdp" in sys.modules
    if place == where or (is_worker and place == f"a worker's {where}"):
        if "pytest" not in sys.modules:  # where nothing would end it
            helper = subprocess.Popen(["sleep", "999"])
            path.with_suffix(".pids").write_text(f"{os.getpid()} {helper.pid}")
        misbehave(how)


class Troubled(Tide):
    def __init__(self, where=None, how=None):
        self.where, self.how = where, how
        self.maybe("constructor")

    def reset(self, *, seed=None, options=None):
        given = super().reset(seed=seed)
        self.maybe("reset")
        return given

    def step(self, action):
        if self.time + 1 == BAD_STEP:
            self.maybe("step")
        return super().step(action)

    def close(self):
        self.maybe("close")

    def maybe(self, where):
        trouble(where)
        if where == self.where and getattr(self, "episode", 77) == 77:
            misbehave(self.how)


class Noisy(Tide):
    def step(self, action):
        print("from Python")
        os.write(1, b"\x00from C\n")
        assert sys.stdin.read() == ""
        if self.time == 0 and os.fork():  # the child goes on as if it were the simulator
            os.wait()
        return super().step(action)


class Silting(Tide):
    """`reset` forgets the silt that steps leave."""

    silt = 0.0

    def depths(self):
        self.silt += 0.001
        return super().depths() - np.float32(self.silt)


class OwnDice(Tide):
    """Its noise comes from a generator that ignores the seed, and that nothing can find."""

    state = 1

    def depths(self):
        self.state = self.state * 48271 % (2**31 - 1)
        return super().depths() + np.float32(self.state / 2**31)


class RareSwell(OwnDice):
    """The same generator, which shows at one step in twenty."""

    def depths(self):
        self.state = self.state * 48271 % (2**31 - 1)
        return Tide.depths(self) + (self.state % 20 == 0)


for kind in (Tide, Logged, Troubled, Noisy, Silting, OwnDice, RareSwell):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=LIMIT)


def straight(observation):
    trouble("teacher")
    return 0


def gambler(observation):
    return int(
        np.random.random() < 0.1 * observation["depths"][0] + (observation["call"] != "ahoy")
    )


class Pilot:
    """Steers to port at the second warning that `info` gives."""

    warnings = 0

    def __call__(self, observation, info):
        self.warnings += info["ahead"] is Event.AGROUND and isinstance(info["hull"], Hull)
        return int(self.warnings == 2)
