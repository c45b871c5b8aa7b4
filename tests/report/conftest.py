"""Results built from counts, so that tests of the wording do not depend on the search."""

import math

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.stats import laplace

import dpaudit
from dpaudit.events import Statement
from dpaudit.power.noise import LAPLACE
from dpaudit.power.resolution import ExperimentDesign, compute_resolution
from dpaudit.result import Inconclusive, Profile, Result, Witness
from dpaudit.result.witness import to_bound_fields


class ResultFactory:
    @staticmethod
    def make_witness(claim, hits=5000, neighbor_hits=1839, event="output ≥ 1", **fields):
        fields = {
            "dataset": [1.0],
            "neighbor": [],
            "distance": 1,
            "channel": "values",
            "method": "counts",
            "runs": 10_000,
            "neighbor_runs": 10_000,
            "alpha": 0.01,
            "hits": hits,
            "neighbor_hits": neighbor_hits,
            "event": Statement(event),
            **fields,
        }
        region = Witness(**fields, violated=False).region()
        bounds = region.compute_bounds(claim, fields["distance"])
        return Witness(**fields, **to_bound_fields(bounds), violated=claim.is_refuted_by(bounds))

    @staticmethod
    def make_result(claim, *witnesses, **details):
        defaults = {"runs": 20_000, "budget": 20_000, "seed": 7, "confidence": 0.95}
        design = ExperimentDesign(details.get("runs", 20_000), 0.05)
        defaults["resolution"] = replace(compute_resolution(claim, (LAPLACE,), design), noise=None)
        return Result.from_witnesses(claim, witnesses, **{**defaults, **details})

    def make_simple_result(self, claim, **fields):
        return self.make_result(claim, self.make_witness(claim, **fields))

    def make_measured_result(self, claim, excess=0.35):
        """Return a result whose resolution refers to measured noise."""
        result = self.make_simple_result(claim)
        resolution = replace(result.resolution, epsilon=excess, noise="Gaussian noise")
        return replace(result, resolution=resolution)

    def make_inconclusive_result(
        self, claim, reason="The runs were too few.", advice="Give runs=500."
    ):
        inconclusive = Inconclusive("too-few-runs", reason, advice)
        return replace(self.make_measured_result(claim), inconclusive=inconclusive)

    def make_laplace_result(self, claim):
        """Return a result with a profile of Laplace(1) noise, centred on 1 and on 0."""
        edges = np.linspace(-5, 6, 45)
        rng = np.random.default_rng(0)
        counts, neighbor_counts = (
            np.histogram(laplace.rvs(location, size=10_000, random_state=rng), edges)[0].tolist()
            for location in (1, 0)
        )
        profile = Profile(
            quantity="output",
            edges=edges.tolist(),
            counts=counts,
            neighbor_counts=neighbor_counts,
            in_event=(edges[:-1] >= 1).tolist(),
            runs=10_000,
            neighbor_runs=10_000,
        )
        return self.make_simple_result(claim, profile=profile)

    def make_secret_result(self, claim, lengths=(256, 1024, 4096)):
        witnesses = [
            self.make_witness(
                claim,
                hits=6000,
                neighbor_hits=0,
                event="the output holds the secret record",
                dataset=["k" * (bits // 6)] * 22,
                distance=22,
                method="secret",
                secret_bits=bits,
                log_chance=-bits * math.log(2),
            )
            for bits in lengths
        ]
        return self.make_result(claim, *witnesses)

    def make_float_bits_result(self, epsilon):
        claim = dpaudit.PureDP(epsilon)
        leak = self.make_witness(
            claim, 3000, 0, "the lowest set bit is 2^-54", channel="float-bits"
        )
        return self.make_result(claim, leak, self.make_witness(claim))


@pytest.fixture
def factory():
    return ResultFactory()
