name: demo-planted-basket
task: {kind: market, dataset: planted-basket}
budget: {trials: 10, time: 130s}
finalists: {count: 2, seeds: 2}
