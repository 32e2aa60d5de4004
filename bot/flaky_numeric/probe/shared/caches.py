"""Lists the caches that are known by name, with the variable that moves each and its usual place."""

# The variable that moves each compile cache, and where it lies otherwise. None can be trusted to be keyed on
# all of the source: Triton's leaves out constants of other modules, and aiter's hashes only arguments.
COMPILE_CACHES = {
    "TRITON_CACHE_DIR": "{home}/.triton",
    "TORCHINDUCTOR_CACHE_DIR": "{temporary}/torchinductor_",
    "TORCH_EXTENSIONS_DIR": "{cache}/torch_extensions",
    "FLASHINFER_WORKSPACE_BASE": "{home}/.cache/flashinfer",
    "AITER_JIT_DIR": "{home}/.aiter",
    "AITER_ROOT_DIR": "{home}/.aiter",
    "VLLM_CACHE_ROOT": "{cache}/vllm",
    "CUPY_CACHE_DIR": "{home}/.cupy",
    "TILELANG_CACHE_DIR": "{home}/.tilelang",
    "DG_JIT_CACHE_DIR": "{home}/.deep_gemm",
}
# An autotuner's choice, as Triton and Inductor store it among what they compile.
STORED_CHOICES = (".autotune.json", ".best_config")
# These caches hold downloads, or are keyed on all that goes into them, so the project's code has no say in
# them. Where a variable moves more than the cache, the key goes on with the cache's path in that folder.
NEUTRAL_CACHES = {
    "HF_HOME/hub": "{cache}/huggingface/hub",
    "HF_HOME/xet": "{cache}/huggingface/xet",
    "HF_HOME/token": "{cache}/huggingface/token",
    "HF_HUB_CACHE": "{cache}/huggingface/hub",
    "PYTORCH_KERNEL_CACHE_PATH": "{cache}/torch/kernels",
    "CUDA_CACHE_PATH": "{home}/.nv",
    "CCACHE_DIR": "{cache}/ccache",
    "MPLCONFIGDIR": "{cache}/matplotlib",
    "UV_CACHE_DIR": "{cache}/uv",
}
# Inductor precompiles torch's own headers into its default folder, whatever its variable says.
TORCHS_HEADERS = "/precompiled_headers/"
