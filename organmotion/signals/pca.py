"""Principal component analysis (PCA), for few samples of very many features: pixels, control points or DVFs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from organmotion.core.arrays import Array


@dataclass(frozen=True, eq=False)
class PCA:
    """Plain arrays in the samples' precision, so that only fitting needs scikit-learn."""

    mean: Array
    axes: Array
    """[component, feature], of unit length."""
    explained: Array
    """Each component's share of the variance."""

    def scores(self, samples: Array) -> Array:
        """[sample, component]"""
        return (samples - self.mean) @ self.axes.T

    def residual_rms(self, samples: Array) -> Array:
        """The RMS of what the components leave unexplained in each sample."""
        return np.sqrt(np.mean((samples - self.mean - self.scores(samples) @ self.axes) ** 2, axis=-1))

    def rising_with(self, samples: Array, signal: Array) -> Self:
        """A copy with the sign of each axis chosen so that its score rises with `signal`."""
        signs = np.where((signal - signal.mean()) @ self.scores(samples) < 0, -1, 1).astype(np.float32)
        return replace(self, axes=self.axes * signs[:, None])


def fit_pca(samples: Array, count: int, *, at_once: bool = False) -> PCA:
    """The first `count` components of [sample, feature], from the samples' Gram matrix. It copies the samples once.

    `at_once` is for a panel or a live step, which cannot wait most of a second for the import of scikit-learn.
    """
    if len(samples) > samples.shape[1] >= count and not at_once and np.ptp(samples, axis=0).any():
        from sklearn import decomposition  # with more samples than features, the covariance is the smaller matrix

        tall = decomposition.PCA(count, svd_solver="covariance_eigh").fit(samples)
        return PCA(tall.mean_, tall.components_, tall.explained_variance_ratio_)
    mean = samples.mean(axis=0)
    centred = samples - mean
    gram = (centred @ centred.T).astype(float)
    if at_once or not np.ptp(gram):  # scikit-learn may refuse samples that do not vary
        variances, mixtures = (part[..., ::-1][..., :count] for part in np.linalg.eigh(gram))
    else:
        from sklearn.decomposition import KernelPCA  # its PCA would make several more copies of the samples

        fitted = KernelPCA(count, kernel="precomputed", eigen_solver="dense").fit(gram)
        variances, mixtures = fitted.eigenvalues_, fitted.eigenvectors_
    axes = mixtures.T.astype(centred.dtype) @ centred
    del centred
    axes /= np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-20)
    axes *= np.where((axes**3).sum(axis=1, keepdims=True) < 0, -1, 1)  # the same sign on every computer
    return PCA(mean, axes, variances.clip(min=0) / max(gram.trace(), 1e-20))
