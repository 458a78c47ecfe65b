from octkeras.support import console


def test_the_time_left_follows_the_recent_pace(monkeypatch):
    clock, lines = [0.0], []
    monkeypatch.setattr(console, "monotonic", lambda: clock[0])
    monkeypatch.setattr(console, "say", lines.append)
    with console.progress_bar("Preparing", 1000) as advance:
        advance(500)  # found in the cache
        for _ in range(2):
            clock[0] += 40
            advance(40)
    assert lines[-1] == "Preparing: 580 of 1,000, 7 min left"
