"""Builds the draft at its full size, and watches its real loader as the server's audit does."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from rope_shim.checking.draft import by_names
from rope_shim.compat import plugins, speculation
from rope_shim.core.errors import NotApplicable, describe
from rope_shim.core.swaps import Function, Swaps, Target
from rope_shim.harness import quantising, speculating, stubs
from rope_shim.harness.sampled_tables import SampledTables
from rope_shim.harness.weightless import Weightless
from rope_shim.patches.mtp import _complaints, _load_record
from rope_shim.patches.mtp._complaints import Complaint
from rope_shim.patches.mtp._load_record import Load
from rope_shim.patches.mtp._rot_checkpoint import WEIGHT as ROT

_LOADER = "vllm.model_executor.model_loader.default_loader"


class Loading:
    """One load. After an error, its attributes say how far it got."""

    def __init__(self, config: Any, has_shapes: bool) -> None:
        self._config, self._has_shapes = config, has_shapes
        self.is_quantised = bool(config.speculative_config.draft_model_config.quantization)
        self.is_built = False
        self.not_shared = ""  # why the proposer could not be asked to give it the target's parts
        self._loads: list[Load] = []

    def complaints(self, ropes: Sequence[Any]) -> list[Complaint]:
        """`ropes` are the target's."""
        with ExitStack() as stack:
            stack.enter_context(speculating.loading(self._config))
            stack.enter_context(self._watched())
            stack.enter_context(stubs.uninitialised())
            stack.enter_context(quantising.without_kernels())
            stack.enter_context(Weightless())
            stack.enter_context(SampledTables([0]))
            served = self._load(ropes)
            if not self._loads:
                raise NotApplicable("its loader is not vLLM's usual one")
            (*_, load) = self._loads
            return [*_complaints.about(load, served), *of_rotation(load)]

    def _load(self, ropes: Sequence[Any]) -> Any:
        """Returns the target, if the draft was given its parts."""
        spec, served = self._config.speculative_config, self._config.model_config
        if (speculation.is_mtp(spec) or "eagle" in spec.method) and not speculation.is_gemma4(spec):
            sizes = served.get_vocab_size(), served.get_hidden_size()
            target = speculating.bare_target(*sizes, served.dtype)
            target.ropes = torch.nn.ModuleList(ropes)
            try:
                speculating.attach(self._config, target)
                return target
            except Exception as error:
                if self.is_built and not self._loads:
                    raise
                self.not_shared = describe(error)
        if not self._loads:
            self._config.compilation_config.static_forward_context.clear()
            speculating.load(self._config)
        return None

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Whether or not the audit is switched on."""
        module, swaps = importlib.import_module(_LOADER), Swaps()
        watching, noting = (Target(module, swaps, name, 0) for name in ("watching", "noting"))
        _load_record.after_loading(watching, lambda load, _: self._loads.append(load))

        @noting.wrap("DefaultModelLoader.load_weights")
        def built(original: Function, loader: Any, model: Any, *args: Any) -> Any:
            self.is_built = True
            if not self._has_shapes:
                by_names.accept_any_shape(model)
            return original(loader, model, *args)

        try:
            yield
        finally:
            swaps.undo("noting")
            swaps.undo("watching")


def of_rotation(load: Load) -> Iterator[Complaint]:
    """It lies in no layer, so the audit does not count it as the draft's."""
    is_lost = ROT in load.offered and ROT not in load.used and speculation.is_mtp(load.spec)
    if is_lost and not plugins.installed(*plugins.ASCEND_WITH_ROT):
        yield Complaint(f"nothing used {ROT}, which turns the target's states for it", [ROT])
