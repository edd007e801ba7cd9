"""The layer between rbmlm's kernels and numba.

A kernel is an ordinary numba function. It needs four things that `numba.njit` does not give:

- Explicit vectors. LLVM does not vectorise the scoring loops well by itself, so `kernels.simd`
  defines vector types and their instructions with `internals.emits`.
- Cheap calls. numba types, unpacks and reference-counts every array on every call, which takes
  microseconds. `jit.kernel` drops the reference counts, `jit.for_fixed_types` the typing too, and
  `jit.bind` also the unpacking, for the fast path.
- Methods. `jit.compiled_method` lets a kernel call a method of a named tuple. That is how one
  kernel serves every formula and every kind of table, with the choice made when it is compiled.
- A safe cache. numba's cache misses changes in called functions, and loads code from any folder.
  `disk_cache` chooses a trusted folder for each version of the source.

To write a kernel, you need only `@kernel`, `@inlined` and `kernels.simd`.

`internals` is the only module that uses parts of numba that its manual does not cover. Look there
first if a new numba breaks something.
"""
