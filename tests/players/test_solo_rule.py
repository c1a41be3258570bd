"""`rule="solo"` is a rule like any other, so every task can take it."""

from captum_api import explain_game


def test_each_player_is_tried_alone_and_drawn():
    e = explain_game(lambda some: sum(some) ** 2 + 7, range(30), rule="solo")
    assert e.values.tolist() == [[i**2 for i in range(30)]] and e.n_evaluations == 32
    widths = [bar.get_width() for bar in e.plot().axes[0].patches]
    assert max(widths) == 29**2
