from benchmarks.sampling import Row, report


def test_fleet_in_a_third_of_the_tokens_is_compared_with_the_first_32_samples(capsys):
    trials = {
        "fleet": [(1, 3, 150), (1, 9, 500), (0, 20, 1030)],
        "fleet-prefixes": [(1, 3, 150), (0, 20, 1030), (0, 20, 1030)],
        "sampling": [(1, 2, 60), (1, 33, 990), (1, 34, 1020)],
        "sampling:1.0": [(1, 10, 300), (1, 32, 960), (0, 35, 1050)],
    }
    report("write", [Row("write", str(n), 0, name, *row) for name in trials for n, row in enumerate(trials[name])])
    printed = capsys.readouterr().out
    assert "| fleet | 1 | 2 | 2 | 2 |" in printed and "| sampling | 1 | 1 | 3 | 3 |" in printed
    assert "32 samples of sampling:1.0 solve 2, and take 960 tokens" in printed
    assert "fleet solves 1 in 320 tokens, a lead of -1 (" in printed
