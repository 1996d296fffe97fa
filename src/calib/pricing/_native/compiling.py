"""How kernels are compiled: their helpers, which only compiled code can call, and entry points.

Left alone, Numba optimises each helper together with all that it calls, and makes machine code of
that, so the innermost loops are compiled again at every level above them. These helpers stop at
LLVM's intermediate code, and a kernel's entry point optimises the whole once.
"""

from collections.abc import Callable
from typing import Any

from llvmlite.binding import Linkage
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

type Decorator = Callable[[Callable[..., Any]], Any]

OPTIONS = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


class _HelperLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Keep a copy for callers to link, and leave nothing to make machine code of."""
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = Linkage.available_externally


class _EntryLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Hide all but the C function: helpers of two kernels may have the same name."""
        for function in self._final_module.functions:
            if not (function.is_declaration or function.name.startswith("cfunc.")):
                function.linkage = Linkage.internal
        super()._optimize_final_module()


def _compiler(library: type) -> type:
    class IntoLibrary(Compiler):
        def compile_extra(self, func: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), func.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(func)

    return IntoLibrary


class _EntryCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it can compile, which finished code has no use for."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def entry_point(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a C function with all its helpers, or load it from the disk cache."""
    options = {"error_model": "numpy", "_nrt": False}
    kinds = signature.args, signature.return_type
    native: Any = CFunc(function, kinds, {}, options, _compiler(_EntryLibrary))
    native._cache = _EntryCache(function)
    native.compile()
    return native


def _helper(**options: Any) -> Decorator:
    return njit(pipeline_class=_compiler(_HelperLibrary), **OPTIONS, **options)


compiled = _helper(fastmath={"contract"})
"""Compile a kernel's helper. Its arithmetic keeps its order, which the recurrences rely on."""

compiled_sum = _helper(fastmath={"contract", "reassoc", "nsz"})
"""Compile a helper whose sums may be reordered, so that they vectorise."""

fused = _helper(forceinline=True)
"""Compile a helper that must leave no call behind, because lanes would pass through memory."""

inlined = _helper(inline="always")
"""Paste a helper into its callers, which lets it return a record."""
