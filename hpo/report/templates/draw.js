const figures = JSON.parse(document.getElementById("figures").textContent);
for (const [name, figure] of Object.entries(figures)) {
  const options = { responsive: true, displayModeBar: false };
  Plotly.newPlot(document.getElementById(name), figure.data, figure.layout, options);
}
