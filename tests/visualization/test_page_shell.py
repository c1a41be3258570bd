import re

from captum_api.visualization import html_legend, html_page, html_warning


def test_titles_and_warnings_stay_text():
    page = html_page("</title><b>", "<p>body</p>", kind="x", warnings=["<script>", "a & b"])
    assert "<title>&lt;/title&gt;&lt;b&gt;</title>" in page
    assert re.findall('<div class="warning">(.*?)</div>', page) == ["&lt;script&gt;", "a &amp; b"]
    assert html_warning("") == "" and "&lt;" in html_warning("<")


def test_no_rule_reaches_beyond_the_page_in_a_notebook():
    shown = html_page("t", html_legend(2), kind="x", style="& p {margin:0}")._repr_html_()
    (style,) = re.findall("<style>(.*)</style>", shown, re.DOTALL)
    rules = [rule.strip() for rule in style.split("}")[:-1]]
    assert rules[-1] == ".captum-api-x p {margin:0"
    assert all(rule.startswith(".captum-api-x ") for rule in rules)
    assert "−2" in shown and "<html" not in shown
