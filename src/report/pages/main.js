// Draws the page that the result's format asks for.

function switchTheme() {
  const root = document.documentElement;
  const dark = (root.style.colorScheme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  root.style.colorScheme = dark ? "light" : "dark";
  dispatchEvent(new Event("themechange"));
}

{
  const pages = { "tutti-plan": planPage, "tutti-prediction": predictionPage, "tutti-replay": replayPage,
    "tutti-serving": servingPage, "tutti-serving-plan": servingPlanPage,
    "tutti-bench": benchPage, "tutti-diagnose": diagnosePage, "tutti-sweep-report": sweepPage,
    "tutti-explanation": explanationPage, "tutti-log-diagnosis": logDiagnosisPage, "tutti-log-explanation": logExplanationPage };
  const result = JSON.parse(document.getElementById("result").textContent);
  const page = pages[result.format](result);
  const paragraphs = (texts) => texts.map((text) => html("p", {}, text));
  document.title = `${page.title} \u2013 tutti`;
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => dispatchEvent(new Event("themechange")));
  fill(document.querySelector("main"), {}, [
    html("header", {}, html("div", {}, html("h1", {}, page.title), page.notes.filter(Boolean).map((note) => html("div", { class: "muted" }, note))),
      html("button", { onclick: switchTheme }, "Light / dark")),
    result.warnings.length > 0 && html("section", { class: "warnings" }, html("h2", {}, "Warnings"), paragraphs(result.warnings)),
    result.left_out.length > 0 && card("Left out to keep this page small", "", paragraphs(result.left_out)),
    page.content.filter(Boolean), html("footer", {}, "Made by tutti.")]);
}
