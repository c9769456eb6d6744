"""A Potts prior over the points of a 2D or 3D mask, solved by mean field or by graph cuts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mrseg.cuts.expansion import alpha_expansion
from mrseg.cuts.graph import Graph, contrast_gamma, lattice_graph
from mrseg.errors import OptionError
from mrseg.mixture.components import Components
from mrseg.mixture.em import fit
from mrseg.mixture.lattice import Lattice
from mrseg.mixture.selection import log_evidence
from mrseg.mixture.sweep import Neighbourhood


@dataclass(frozen=True)
class Spatial:
    """How neighbours pull on each other. `values` is (channel, point), ordered as `image[mask]`."""

    method: str = "nem"  # neighbourhood EM, or "graphcut"
    beta: float = 1.0  # the log odds that one agreeing neighbour adds, of 4 in 2D or 6 in 3D
    connectivity: int | None = None  # 4 or 8 in 2D; 6, 18 or 26 in 3D; by default the least
    spacing: Sequence[float] | None = None  # of the voxels, along each axis
    contrast_sensitive: bool = False  # weaken the pull between unlike values

    def __post_init__(self) -> None:
        if self.method not in ("nem", "graphcut"):
            raise OptionError(f"the spatial method is 'nem' or 'graphcut', not {self.method!r}")

    def graph(self, values: np.ndarray, mask: np.ndarray) -> Graph:
        return self._graph(mask, values if self.contrast_sensitive else None)

    def neighbourhood(
        self, values: np.ndarray, mask: np.ndarray, classes: int
    ) -> tuple[np.ndarray, Neighbourhood]:
        """The values in the order that the sweep needs them, and a fresh mean-field state."""
        graph = self._graph(mask, None)
        spacing = None if self.spacing is None else np.asarray(self.spacing, float)
        lattice = Lattice.of(mask, self.connectivity, spacing)
        ordered = values.take(graph.node[lattice.sites], axis=1)
        guide = ordered * contrast_gamma(graph, values) ** 0.5 if self.contrast_sensitive else None
        return ordered, Neighbourhood.of(lattice, classes, self.beta, guide)

    def shares(self, values: np.ndarray, mask: np.ndarray, components: Components) -> np.ndarray:
        """(component, point): the posterior under fixed components; 0 or 1 for graph cuts."""
        if self.method == "graphcut":
            each = [components.select(slice(k, k + 1)) for k in range(len(components))]
            costs = -np.stack([log_evidence(values, one) for one in each])
            labels = alpha_expansion(costs, self.graph(values, mask)).labels
            return (labels == np.arange(len(components))[:, None]).astype(np.float32)
        ordered, neighbourhood = self.neighbourhood(values, mask, len(components))
        fit(ordered, components, None, neighbourhood=neighbourhood)
        return np.stack([image[mask] for image in neighbourhood.images()])

    def _graph(self, mask: np.ndarray, values: np.ndarray | None) -> Graph:
        return lattice_graph(
            mask, self.beta, connectivity=self.connectivity, spacing=self.spacing, values=values
        )
