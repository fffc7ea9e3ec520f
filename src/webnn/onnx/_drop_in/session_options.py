"""What a `SessionOptions` means to us: the settings that are honoured, and those that are refused."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterable, Iterator
from typing import Any

from onnxruntime import SessionOptions

from ..._backends.devices import CPU
from ..._backends.ort.engine import explained
from ..._backends.ort.user_options import open_with_options
from ..._errors import NotSupportedError, ValidationError, brief
from .._hub import download
from .._origin import Origin
from .._partition import Partition

NO_CPU_ENTRY = "session.disable_cpu_ep_fallback"

# The entries that make onnxruntime give other results, each with its default. Any other entry is ignored.
_DEFAULTS = {
    "mlas.use_lut_gemm": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.enable_dq_matmulnbits_fusion": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.gqa_value_layout": "BNSH",
    "session.set_denormal_as_zero": "0",
    "ep.context_enable": "0",  # The program expects a file from this one.
}
if platform.machine().lower() in ("aarch64", "arm64"):
    _DEFAULTS["mlas.enable_gemm_fastmath_arm64_bfloat16"] = "0"


def check_options(options: object) -> None:
    if not isinstance(options, SessionOptions):
        raise ValidationError(f"sess_options must be a SessionOptions, not {brief(options)}")
    for key, default in _DEFAULTS.items():
        if (value := config_entry(options, key) or default) != default:
            raise NotSupportedError(f"sess_options has {key}={value}, which would change the results; leave it out")


def context_wishes(options: Any) -> dict[str, Any]:
    """The options of `create_context` that differ from their defaults."""
    wishes: dict[str, Any] = {"threads": options.intra_op_num_threads} if options.intra_op_num_threads > 0 else {}
    if options.use_deterministic_compute:
        wishes["compute_policy"] = "fallback"
    elif config_entry(options, "session.intra_op.allow_spinning") == "0":
        wishes["compute_policy"] = "low-power"
    return wishes


def check_placement(options: Any, partitions: Iterable[Partition]) -> None:
    if config_entry(options, NO_CPU_ENTRY) == "1" and any(CPU in x.devices for x in partitions):
        raise NotSupportedError(f"sess_options has {NO_CPU_ENTRY}=1, but some nodes run on the CPU")


def write_optimized_model(options: Any, origin: Origin) -> None:
    """The file is onnxruntime's own, for whatever reads it later, so a session of onnxruntime's writes it."""
    if options.optimized_model_filepath:
        source = origin.source()
        local = download(source) if isinstance(source, str) else source
        with engine_refusals("write optimized_model_filepath"):
            open_with_options(local if isinstance(local, bytes) else str(local), options)


@contextlib.contextmanager
def engine_refusals(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise NotSupportedError(f"sess_options cannot be used to {purpose}: {explained(error, {})}") from error


def config_entry(options: Any, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:  # It is not set.
        return None
