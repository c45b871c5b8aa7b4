"""dpmm pins NumPy 1.26 and pandas 2.1.0, so this file runs in an environment without dpaudit."""

from dpmm.pipelines import PrivBayesPipeline

DOMAIN = {"smoker": 2, "region": 3, "age_band": 3}


def synthesize_priv_bayes(table, rng, epsilon, delta):
    pipeline = PrivBayesPipeline(
        epsilon=epsilon,
        delta=delta,
        compress=False,
        n_jobs=1,
        disable_processing=True,
        gen_kwargs={"n_iters": 50},
    )
    fit_seed, sample_seed = rng.integers(2**32, size=2).tolist()
    pipeline.fit(table, domain=DOMAIN, random_state=fit_seed)
    return pipeline.generate(n_records=100, random_state=sample_seed)
