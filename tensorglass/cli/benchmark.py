"""`tensorglass bench`."""

from argparse import Namespace

from tensorglass.bench import CASES, latency, quantizing, run
from tensorglass.bench.cases import USUAL_GPU_SIZE, USUAL_SIZE
from toolkit.errors import refusal


def bench(options: Namespace) -> None:
    if options.latency:
        print(latency(options.size) if options.size else latency())
        return
    if options.cases == ["quantize"]:
        usual = USUAL_GPU_SIZE if options.device == "cuda" else USUAL_SIZE
        print(quantizing(options.size or usual, device=options.device))
        return
    chosen = [name for name in CASES if any(word in name for word in options.cases or [""])]
    if not chosen:
        raise refusal(
            "bench",
            "no case has those words.",
            f"The cases are {', '.join(CASES)}, or quantize alone.",
        )
    results = run(chosen, size=options.size, device=options.device)
    print(results)
    if options.plot:
        results.plot().save(options.plot)
