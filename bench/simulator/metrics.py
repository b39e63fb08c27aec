"""The simulator's Prometheus page."""

from bench.simulator.scheduler import Stats


def metrics_page(model: str, stats: Stats, *, is_asleep: bool) -> str:
    labels = f'engine="0",model_name="{model}"'
    series = {
        "num_requests_running": stats.running,
        "num_requests_waiting": stats.waiting,
        "kv_cache_usage_perc": stats.kv_usage,
        "num_preemptions_total": stats.preemptions,
        "prompt_tokens_total": stats.prompt_tokens,
        "generation_tokens_total": stats.generation_tokens,
    }
    lines = [f"vllm:{name}{{{labels}}} {float(value)}" for name, value in series.items()]
    by_reason = f'vllm:num_requests_waiting_by_reason{{{labels},reason="capacity"}}'
    awake = f'vllm:engine_sleep_state{{{labels},sleep_state="awake"}}'
    lines += (f"{by_reason} {float(stats.waiting)}", f"{awake} {float(not is_asleep)}")
    return "\n".join([*lines, ""])
