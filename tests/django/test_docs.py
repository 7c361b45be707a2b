import re

import pytest
from django.core.checks import run_checks

from celery_qrot import config

from ..site import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem} {number}")
    for page in PAGES
    if page.stem != "without-django"  # Those run live.
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_each_example_runs_and_its_settings_pass_the_checks(settings, code):
    exec(code, names := {"INSTALLED_APPS": []})
    settings.QROT = names.get("QROT", {})
    assert run_checks() == []


def test_every_setting_is_documented():
    sections = (config.StandaloneConfig, config.Pool, config.AppSignal, config.Floor, config.Scaler)
    page = (ROOT / "docs/settings.md").read_text()
    assert [key for each in sections for key in each.model_fields if key.upper() not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
