"""Counts the launches of one batch under stock llama-bench."""

from tests.support.card import run_with_stats


def launches_of_a_batch(card, model, tokens):
    """Once the weights are packed and their ranges found. One token is a decode step."""

    def launches(repetitions):
        command = (
            "llama-bench",
            "--model",
            model,
            "--flash-attn",
            1,
            "--threads",
            1,
            "--no-warmup",
        )
        sizes = ("-p", tokens, "-n", 0) if tokens > 1 else ("-p", 0, "-n", 1)
        return run_with_stats(card, *command, *sizes, "-r", repetitions)[1]["launches"]

    return launches(2) - launches(1)
