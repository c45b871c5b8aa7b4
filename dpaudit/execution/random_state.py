"""Creates, seeds and finds the random generators of this process."""

import contextlib
import gc
import os
import pickle
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

_GENERATOR_TYPES = (np.random.BitGenerator, np.random.SeedSequence, random.Random)
RNG_COPIED_FLAG: set[bool] = set()
"""Non-empty if the mechanism may have copied a generator, so the next call needs new seeds."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=lambda: RNG_COPIED_FLAG.add(True))


class PCG64(np.random.PCG64):
    """Sets RNG_COPIED_FLAG when `deepcopy`, `pickle` or `jumped` reads its state.

    A copy draws without advancing the original, so later calls would repeat its noise. NumPy writes
    the class name into the state, so the name must equal that of the base class.
    """

    @property
    def state(self) -> Any:
        RNG_COPIED_FLAG.add(True)
        return super().state

    @state.setter
    def state(self, value: Any) -> None:
        vars(np.random.PCG64)["state"].__set__(self, value)

    @property
    def seed_seq(self) -> Any:
        RNG_COPIED_FLAG.add(True)
        return super().seed_seq


def make_generator(seed: bytes) -> np.random.Generator:
    return np.random.Generator(PCG64(np.frombuffer(seed, np.uint32)))


def seed_globals(seed: bytes) -> None:
    random.seed(int.from_bytes(seed[:16]))
    np.random.seed(np.frombuffer(seed[16:32], np.uint32))


@contextlib.contextmanager
def use_seeded_globals(seed: bytes) -> Iterator[None]:
    """Seed `random` and `numpy.random`, and restore the user's states on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    seed_globals(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def list_global_generators() -> list[Any]:
    return [random.random.__self__, np.random.get_bit_generator()]  # type: ignore[attr-defined]


def find_private_generators() -> dict[int, Any]:
    """Return the non-global generators by id. Each NumPy generator holds a BitGenerator."""
    objects = gc.get_objects()
    generator_types = {
        cls
        for cls in set(map(type, objects))
        if issubclass(cls, _GENERATOR_TYPES) and not issubclass(cls, random.SystemRandom)
    }
    generators = {id(item): item for item in objects if type(item) in generator_types}
    for generator in list_global_generators():
        generators.pop(id(generator), None)
    return generators


def serialize_states(generators: Iterable[Any]) -> list[bytes]:
    return [
        pickle.dumps(g.getstate() if isinstance(g, random.Random) else g.state) for g in generators
    ]


def reseed_generators(generators: Iterable[Any]) -> None:
    """Seed `generators` from the operating system's entropy."""
    for generator in generators:
        if isinstance(generator, random.Random):
            generator.seed()
        elif isinstance(generator, np.random.BitGenerator):
            generator.state = type(generator)().state
