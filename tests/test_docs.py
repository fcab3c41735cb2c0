import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "docs/reference.py"))


def test_the_reference_is_current(reference):
    is_current = reference["PAGE"].read_text(encoding="utf-8") == reference["page"]()
    assert is_current, "Run `make reference`."


def test_everything_public_has_a_docstring(reference):
    public = [
        (path, member) for path, module in reference["modules"]() for member in reference["public_objects"](module)
    ]
    assert len(public) > 500
    assert [f"{path}.{member.__name__}" for path, member in public if not member.__doc__] == []


def test_samples_and_lists_stay_under_their_bullet(reference):
    class Thing:
        """Does it.

            with thing:
                first()

            second()

        - One,
          continued.
        - Two.

        The end.
        """

        def __init__(self, size=1): ...

    assert reference["entry"](Thing, ["Thing"], {}).splitlines() == [
        "- **`Thing`**`(size=1)`<br>Does it.",
        *["", "  ```py", "  with thing:", "      first()", "", "  second()", "  ```"],
        *["", "  - One,", "    continued.", "  - Two."],
        *["", "  The end."],
    ]


def test_the_reference_lists_no_internals(reference):
    listed = set(re.findall(r"^  - `(\w+)", reference["page"](), re.MULTILINE))
    assert {"numpy", "assign", "allocate", "on_epoch_end", "fit"} <= listed
    assert not {"share", "of", "commit", "recall", "buffer_on", "fault_code", "adding"} & listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
