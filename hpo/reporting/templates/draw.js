let drawn = "";

// A live page calls it again after each refresh.
function drawFigures() {
  const data = document.getElementById("figures")?.textContent ?? "{}";
  if (data === drawn) return;
  drawn = data;
  for (const [name, figure] of Object.entries(JSON.parse(data))) {
    const options = { responsive: true, displayModeBar: false };
    figure.layout.uirevision = name; // What the reader hid by the legend stays hidden.
    Plotly.react(document.getElementById(name), figure.data, figure.layout, options);
  }
}

drawFigures();
