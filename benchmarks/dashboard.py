"""How long a job of 100,000 trials takes to open in Chromium, on SQLite and then PostgreSQL.

python benchmarks/dashboard.py
"""

import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from browser import chromium
from commands import print_header, print_row
from playwright.sync_api import Browser
from servers import Fleet, Postgres
from store import LARGE_JOB, filled

_TRIALS = 100_000
_ROUNDS = 3
_WATCH = """
new MutationObserver(() => {
  if (document.querySelectorAll(".chart .scatterlayer .point").length && !window.isDrawn) {
    window.isDrawn = true;
    requestAnimationFrame(() => setTimeout(() => (window.drawnAt = performance.now())));
  }
}).observe(document, { childList: true, subtree: true });
"""
_MOMENTS = """[
  performance.getEntriesByType("navigation")[0].responseEnd,
  performance.getEntriesByName("first-contentful-paint")[0].startTime,
  window.drawnAt,
]"""


def visits(browser: Browser, fleet: Fleet) -> list[list[float]]:
    """A new browser profile's first visit, and its second. Each is a click in the job list."""
    with closing(browser.new_context()) as context:
        context.add_init_script(_WATCH)
        page, moments = context.new_page(), []
        page.goto(f"{fleet.url}/sign-in")
        page.get_by_label("Token").fill(fleet.token)
        page.keyboard.press("Enter")
        page.wait_for_url(f"{fleet.url}/")
        for _ in range(2):
            page.goto(f"{fleet.url}/?name={LARGE_JOB}")
            time.sleep(2)
            page.locator(f"#job-{LARGE_JOB} a").click()
            page.wait_for_function("() => window.drawnAt", polling=250)
            assert page.locator("#trials-done").inner_text().startswith(f"{_TRIALS:,}")
            assert 'class="sketch"' in context.request.get(page.url).text()
            moments.append(page.evaluate(_MOMENTS))
        return moments


def main() -> None:
    print_header(
        "Database", "Visit", "Answered ms", "Page and curve shown ms", "Charts interactive ms"
    )
    for kind in ("SQLite", "PostgreSQL"):
        with tempfile.TemporaryDirectory() as folder, closing(Postgres()) as postgres:
            url = f"sqlite:///{folder}/db" if kind == "SQLite" else postgres.new_database()
            filled(Path(folder), url, [_TRIALS])
            with closing(Fleet(Path(folder), url)) as fleet, chromium() as browser:
                fleet.wait_until_ready()
                rounds = [visits(browser, fleet) for _ in range(_ROUNDS)]
        for name, own in zip(("first", "second"), zip(*rounds, strict=True), strict=True):
            print_row(
                kind, name, *(f"{statistics.median(ms):.0f}" for ms in zip(*own, strict=True))
            )


if __name__ == "__main__":
    main()
