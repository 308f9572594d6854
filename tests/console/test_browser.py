"""What only a browser shows: that cookies, the content policy and the script work together."""

import asyncio

from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.console.chromium import chromium, resize
from tests.console.support import sales_report


async def test_from_a_link_through_signing_in_to_a_finished_run(console, shop, tmp_path):
    await shop.report(sales_report("walked"))

    def walk():
        with chromium(tmp_path) as browser:

            def found(xpath):
                wait = WebDriverWait(browser, 90, 0.1, [StaleElementReferenceException])
                return wait.until(lambda _: browser.find_element(By.XPATH, xpath))

            resize(browser, 375, 700)
            browser.get(f"{console}/reports/walked")
            found("//a[.='Token']").click()
            found("//input[@name='token']").send_keys(f"{shop.token}\n")
            found("//input[@name='p.least']").send_keys("10\n")
            # Nothing here reloads the page: its script must.
            found("//a[.='Download']")
            assert "3 rows" in found("//main").text
            assert browser.execute_script("return document.documentElement.scrollWidth") <= 375
            assert browser.execute_script("return document.cookie") == ""
            assert browser.get_log("browser") == []

    await asyncio.to_thread(walk)
