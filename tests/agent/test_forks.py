import pytest

import fleet_agent
from fleet_agent.agent.moves import Moves
from tests.agent.test_conversation import MENDED, NAMES, RIGHT
from tests.chat_server import continuing, fenced, swap
from tests.support import changed_lines

UNSURE = RIGHT.replace("word[0]", "word[{-1|0}]")
REST = "] for word in name.split())\n"
CHATTER = "\n" + " ".join(f"word{n}" for n in range(200))


def forking(first, rest):
    """Return a writer that can continue a reply. It gives `first` to a new conversation, and `rest` to a fork."""
    return continuing(lambda request: rest if request["messages"][-1]["role"] == "assistant" else first)


@pytest.mark.parametrize(
    ("first", "closing"),
    [
        (fenced(UNSURE), "```"),
        (swap("names.py", "    return name[0]\n", UNSURE.partition("\n")[2]), ">>>>>>> REPLACE"),
    ],
)
def test_a_fork_stops_where_the_last_block_closes(repo, serve, first, closing):
    serve(forking(first + CHATTER, REST + closing + CHATTER), has_logprobs=True)
    result = fleet_agent.fix(repo(NAMES), parallel=1, generators="conversation")
    assert (result.status, changed_lines(result)) == ("solved", MENDED)
    assert result.run_dir.joinpath("attempts.jsonl").read_text().splitlines()[-1].count("word199") == 0


def test_a_fork_goes_on_to_the_blocks_after_its_own(repo, serve):
    other = fenced("LIMIT = 3\n", "limits.py")
    serve(forking(fenced(UNSURE, "names.py") + other, REST + "```\n" + other), has_logprobs=True)
    tests = "\ndef test_limit():\n    from limits import LIMIT\n    assert initials('A B C')[:LIMIT] == 'ABC'\n"
    files = NAMES | {"limits.py": "LIMIT = 1\n", "test_names.py": NAMES["test_names.py"] + tests}
    result = fleet_agent.fix(repo(files), parallel=1, generators="conversation")
    assert result.status == "solved" and "+LIMIT = 3" in changed_lines(result)


def test_no_fork_starts_in_a_docstring(repo, serve):
    code = 'def initials(name):\n    """Letters.\n\n    The {first|last} of each.\n    """\n    return name[-1]\n'
    server = serve(forking(fenced(code), REST), has_logprobs=True)
    assert fleet_agent.fix(repo(NAMES), parallel=1, generators="conversation").status == "unsolved"
    assert len(server.requests) > 4 and all(request["messages"][-1]["role"] == "user" for request in server.requests)


def test_moves_that_earn_alike_share_the_tokens_and_not_the_turns():
    moves, costs, spent = Moves({"restart": 0.5, "fork": 0.5}), {"restart": 200, "fork": 20}, {"restart": 0, "fork": 0}
    for _ in range(220):
        move = moves.choose(costs)
        moves.begin(move)
        moves.charge(move, costs[move])
        moves.credit(move, 0.4)
        spent[move] += costs[move]
    assert spent["fork"] == pytest.approx(spent["restart"], abs=250)
