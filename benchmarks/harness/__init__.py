"""What the benchmarks share: prompts, servers, a load generator and the writing of results."""
