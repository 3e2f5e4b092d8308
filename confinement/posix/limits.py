"""How often a watched limit is looked at, and how limits are told. A seat loads this: no imports."""

SHORTEST_WATCH_SECONDS = 0.005
LONGEST_WATCH_SECONDS = 0.25
# The next look comes before a job that takes memory or disk this fast could reach its limit.
FASTEST_BYTES_PER_SECOND = 4 << 30
# The watch rests this many times as long as it looked, so that a job with many processes cannot make it spin.
_REST_RATIO = 4
_THREAD_VARIABLES = (
    *(
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "NUMEXPR_NUM_THREADS",
    ),
    *("NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "JULIA_NUM_THREADS", "GOMAXPROCS"),
    "PYTHON_CPU_COUNT",
)


def pause_for(headroom_bytes: int, took_seconds: float) -> float:
    pause = min(headroom_bytes / FASTEST_BYTES_PER_SECOND, LONGEST_WATCH_SECONDS)
    return max(pause, SHORTEST_WATCH_SECONDS, took_seconds * _REST_RATIO)


def size_text(count: int) -> str:
    return f"{count / (1 << 30):.4g} GiB" if count >= 1 << 30 else f"{count / (1 << 20):.4g} MiB"


def over_memory(limit_bytes: int) -> str:
    return f"it used more than its limit of {size_text(limit_bytes)} of memory"


def thread_variables(cpus: float) -> dict[str, str]:
    return dict.fromkeys(_THREAD_VARIABLES, str(max(1, -int(-cpus // 1))))
