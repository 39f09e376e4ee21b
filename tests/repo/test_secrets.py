"""Which values are secrets, and that they are stored and shown nowhere."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fleet_agent
from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import edited
from fleet_agent.core.outcome import Outcome
from fleet_agent.delivery.patches import make_patch
from fleet_agent.repairs.history.candidates import reverting_repairs
from fleet_agent.repo.change import Change
from fleet_agent.repo.secrets import Secrets, secret_values
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.inside.masking import mask
from fleet_agent.sandbox.protocol import Job, Report
from tests.support import CALC, committed, lay_out

VALUES = st.from_regex(r"[b-d][Q-T][0-9]{3}[A-Ha-h0-9]{16,24}", fullmatch=True)  # made up
HOLDERS = st.sampled_from(
    [
        ("account.json", '{"id": "-----BEGIN PRIVATE KEY-----\\n%s\\n-----END PRIVATE KEY-----\\n"}\n'),
        ("deploy.txt", "-----BEGIN RSA PRIVATE KEY-----\n%s\n-----END RSA PRIVATE KEY-----\n"),
        ("app.ini", "[db]\npassword = %s\n"),
        ("app.yaml", "smtp_pass: %s\n"),
        ("app.py", "URL = 'postgres://app:%s@db/app'\n"),
        ("app.py", "token = os.getenv('SHOP_TOKEN', '%s')\n"),
        ("app.ts", "const apiKey: string = '%s';\n"),
        ("app.go", 'key := "%s"\n'),
        ("run.sh", "export SHOP_SECRET=%s\n"),
        (".env", "SHOP_KEY=%s\n"),
    ]
)


@given(HOLDERS, VALUES)
def test_a_secret_in_a_file_that_a_failing_test_used_is_in_no_report(holder, value):
    path, form = holder
    test = Outcome(
        id="t",
        outcome="failed",
        opened=(path,),
        message=f"got {value[:12]}...{value[-13:]}",
        variables=(("a", 1, value),),
    )
    report = Secrets({path: (form % value).encode()}).masked_report(Job(), Report({"t": test}, output=form % value))
    assert value not in repr(report) and report.outcomes["t"].message == "got ***...***"


@given(HOLDERS, VALUES)
def test_a_removed_secret_is_neither_shown_nor_put_back(holder, value):
    path, form = holder
    old, baseline = f"n = 1\n\n{form % value}".encode(), Baseline({path: b"n = 2\n\n"})
    change = Change({path: old})
    hunks, secrets = change.hunks(baseline), Secrets(baseline.files)
    secrets.scan_version(path, old)
    assert value not in secrets.mask("\n".join(hunk.as_diff() for hunk in hunks))
    drafts = reverting_repairs(baseline, Change(change.old, culprits=tuple(hunks)))
    texts = [edited("n = 2\n\n", draft.edits) for draft in drafts]
    assert "n = 1\n\n" in texts and not any(value in text for text in texts)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("app.py", "password = form.password1\ntoken = sha256_digest_2024(x)\nkey = 'created_at'\n"),
        ("app.py", "FIELDS = {'password': 'new_password', 'secret': '{secret}'}\nKEY_FILE = 'account-2024.json'\n"),
        ("compose.yaml", "password: ${DB_PASSWORD}\nurl: postgres://user:password@db\n"),
        ("locales/de.json", '{"password": "Kennwort"}'),
        ("tests/test_login.py", "login('ann', password='hunter-2-fixture')\nTOKEN = 'abc123def456ghi'\n"),
    ],
)
def test_ordinary_code_and_fixtures_are_shown_as_they_are(path, text):
    secrets = Secrets({path: text.encode()})
    secrets.scan(path)
    assert secrets.mask(text) == text


def test_a_plain_password_is_masked_only_where_it_is_one():
    secrets = Secrets({"db.yaml": b"password: postgres\n"})
    secrets.scan("db.yaml")
    assert secrets.mask("image: postgres\npassword: postgres") == "image: postgres\npassword: ***"
    assert secrets.is_masked_line("  password: ***\n") and not secrets.is_masked_line("print('***')")


def test_a_patch_leaves_out_context_that_holds_a_secret(repo):
    code = "PASSWORD = 'plum-4471'\n\nRATE = 1\n"
    patch = make_patch(Workspace(repo({"app.py": code})), {"app.py": code.replace("= 1", "= 2").encode()})
    assert b"+RATE = 2" in patch and b"plum" not in patch


def test_a_models_command_gets_no_secret_file_and_no_held_out_test(repo):
    workspace = Workspace(committed(repo(CALC | {"prod.env": "KEY=plum-4471\n", "data.bin": "x"})), ["data.bin"])
    withheld = Visible(workspace.baseline, workspace, Hidden(["test_calc.py"])).withheld
    packs = {path for path in withheld if path.startswith(".git/objects/pack/")}
    assert packs and withheld == dict.fromkeys({"prod.env", "data.bin", "test_calc.py", *packs})


@pytest.mark.parametrize("value", ["sk-old-1111,Zq81Xw72", "correct horse Zq81Xw72", "x7{Zq81Xw72", '"a\\"Zq81Xw72"'])
def test_all_of_a_value_is_masked_whatever_is_in_it(value):
    values = secret_values({".env": f"export KEY={value} # the key\nPARTS=search,checkout\n".encode()}, ())
    assert mask("Zq81Xw72 is the key of checkout", values) == "*** is the key of checkout"
    assert value.strip('"') in values


def test_a_secret_in_the_prompt_or_in_the_breaking_change_is_masked(repo, no_model):
    folder = committed(repo(CALC | {"calc.py": CALC["calc.py"].replace("-", "+"), ".gitignore": ".env\n"}))
    lay_out(folder, {"calc.py": CALC["calc.py"].replace("- b", "- b  # plum-4471"), ".env": "KEY=plum-4471\n"})
    result = fleet_agent.fix(folder, include=[".env"], prompt="401 for plum-4471", generators="names")
    assert "# ***" in result.diagnosis[0].hunk and "401 for ***" in (result.run_dir / "run.json").read_text()
