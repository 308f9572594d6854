"""A console on a stack, and a visitor who uses its pages as a browser without scripts would."""

from contextlib import asynccontextmanager
from urllib.parse import urlencode

import httpx
import lxml.html

from pressrun.runtime.listening import listening_socket
from pressrun_console.server import local_url, serving_console
from tests.support.stack import eventually

HOSTILE = '<script>alert("x")</script> & "Łódź"'


def sales_report(name, sql="select * from orders where id >= :least", outputs="", more=""):
    return f"""<report name="{name}" title="Sales of {name}" description="Orders by town.">
      <parameter name="least" type="INTEGER" label="Lowest order"/>{more}
      <source name="orders" connection="shop">{sql}</source>
      <csv name="orders" dataset="orders"/>{outputs}
    </report>"""


@asynccontextmanager
async def another_console(stack, **settings):
    with listening_socket("127.0.0.1:0") as listener:
        async with serving_console(listener, {**stack.settings, **settings}, stack.clock):
            yield local_url(listener)


class Page:
    def __init__(self, reply):
        self.reply = reply
        self.status = reply.status_code
        self.path = reply.url.raw_path.decode()
        self.html = lxml.html.fromstring(reply.text)
        self.text = words(self.html.body)

    def texts(self, xpath):
        return [words(element) for element in self.html.xpath(xpath)]

    def link(self, label):
        return next(a.get("href") for a in self.html.iter("a") if words(a) == label)

    def form(self, label):
        """Where pressing the button sends its form, and what it sends."""
        button = next(b for b in self.html.iter("button") if words(b) == label)
        form = next(button.iterancestors("form"))
        fields = dict(form.form_values())
        if button.get("name"):
            fields[button.get("name")] = button.get("value", "")
        return form.method, form.action or self.reply.url.path, fields


def words(element):
    return " ".join(element.text_content().split())


class Visitor(httpx.AsyncClient):
    def __init__(self, console, **more):
        super().__init__(
            base_url=console, follow_redirects=True, trust_env=False, timeout=60, **more
        )

    async def open(self, address):
        return Page(await self.get(address))

    async def press(self, page, label, fields=None):
        method, action, sent = page.form(label)
        sent |= fields or {}
        if method == "GET":
            return await self.open(f"{action}?{urlencode(sent, doseq=True)}")
        return Page(await self.post(action, data=sent))

    async def sign_in(self, token, at="/sign-in?with=token"):
        return await self.press(await self.open(at), "Sign in", {"token": token})

    async def settled(self, address):
        """The page once it shows no work under way."""

        async def check():
            page = await self.open(address)
            return None if page.html.body.get("data-live") else page

        return await eventually(check, 90)
