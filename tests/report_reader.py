"""A reader of a report: what they can click, read and download in the open tab."""

from pathlib import Path

import pandas as pd


class Reader:
    def __init__(self, page):
        self.page = page

    def open(self, path):
        self.page.goto("about:blank")
        self.page.goto(path.as_uri())
        self.page.wait_for_selector("#loading", state="detached")
        return self

    def reload(self):
        self.page.reload()
        self.page.wait_for_selector("#loading", state="detached")

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})
        for _ in range(3):  # the figures notice in one frame, and are drawn again in the next
            self.page.evaluate("new Promise(requestAnimationFrame)")

    @property
    def tabs(self):
        return self.page.locator("nav button").all_text_contents()

    def open_tab(self, name):
        self.page.locator("nav").get_by_text(name, exact=True).click()

    def part(self, name):
        return self.page.locator(f'section:visible [data-part="{name}"]')

    def text(self, name):
        return self.part(name).text_content()

    def choose(self, name, option):
        self.part(name).select_option(**{"index" if isinstance(option, int) else "label": option})

    def chosen(self, name):
        return self.part(name).locator("option:checked").text_content()

    def written(self, figure, group):
        """List the texts of one group of a figure's shapes, such as its title or its rows."""
        return self.part(figure).locator(f"g.{group} text").all_text_contents()

    def sentence(self, figure, group="note"):
        return " ".join(self.written(figure, group))

    def grid(self, figure):
        rows, columns, entries = (self.written(figure, x) for x in ("rows", "columns", "entries"))
        numbers = pd.to_numeric(pd.Series(entries).str.replace("−", "-")).to_numpy()
        return pd.DataFrame(numbers.reshape(len(rows), -1), rows, columns)

    def table(self, name):
        head, *rows = self.part(name).evaluate(
            "table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent))"
        )
        return pd.DataFrame(rows, columns=head).set_index(head[0])

    def names(self, holder):
        holder = self.part(holder) if isinstance(holder, str) else holder
        lines = "".join(holder.locator("pre").all_text_contents()).splitlines()
        return [line.split("  ")[-1] for line in lines]

    def save(self, button):
        """Click a button, and return the name and the path of the file that it saves."""
        with self.page.expect_download() as started:
            (self.part(button) if isinstance(button, str) else button).click()
        return started.value.suggested_filename, Path(started.value.path())

    def download(self, button):
        return pd.read_csv(self.save(button)[1], index_col=0)

    def overflow(self):
        """Measure how far the page scrolls sideways."""
        return self.page.evaluate("document.documentElement.scrollWidth - innerWidth")

    def clipped(self):
        """List the texts that reach outside their figure."""
        return self.page.locator("section:visible svg:visible text").evaluate_all(
            """texts => texts.filter(text => {
                const [a, b] = [text, text.ownerSVGElement].map(x => x.getBoundingClientRect());
                return Math.max(b.left - a.left, a.right - b.right, b.top - a.top) > 1;
            }).map(text => text.textContent)"""
        )
