import numpy as np

from wae_mdp.safety.monitoring.familiarity import fit_clusters


def test_a_small_step_off_a_narrow_track_stands_out_beside_a_wide_cloud():
    rng = np.random.default_rng(0)

    def track(count, off):
        angle = rng.uniform(0, 3, count)
        radius = 4 + off + rng.normal(0, 0.02, count)
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]).astype("f")

    cloud = rng.normal((0, -6), 1.5, (2000, 2)).astype("f")
    clusters = fit_clusters(np.concatenate([track(8000, 0), cloud]))
    assert np.mean(clusters(track(1000, 0)) > 1) < 0.03
    assert np.mean(clusters(track(1000, 0.6)) > 1) > 0.9
