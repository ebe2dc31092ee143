"""Numbers that others have published, to hold the maths to.

The rlax figures are from the tests of google-deepmind/rlax at commit 4c5d25b, and the empyrical
figures from those of quantopian/empyrical at commit 40f61b4. Both are under the Apache 2.0 licence.
rlax puts the batch first, and time second.
"""

# rlax, value_learning_test.py, L2ProjectTest. The map is linear, so weights may be negative.
PROJECTION = {
    "atoms": [
        [-1.0, -0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75],
        [0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75],
    ],
    "weights": [
        [0.0, -0.75, 0.0, -0.25, 0.0, 0.25, 0.0, 0.75],
        [0.0, 0.0, 0.5, 0.0, 1.0, 0.0, 1.5, 0.0],
    ],
    "support": [[-1.0, -0.5, 0.0, 0.5], [0.0, 0.5, 1.0, 1.5]],
}
PROJECTED = [[-0.375, -0.5, 0.0, 0.875], [0.0, 0.5, 1.0, 1.5]]

# rlax, value_learning_test.py, QuantileRegressionLossTest. The losses are by Huber threshold.
QUANTILES = {
    "quantiles": [[-1.0, 3.0], [-1.0, 3.0]],
    "taus": [[0.2, 0.7], [0.0, 0.4]],
    "targets": [[-3.0, 4.0, 2.0], [-3.0, 4.0, 2.0]],
}
QUANTILE_LOSSES = {0.0: [2.0, 2.2], 2.0: [2.5, 2.8333333333333335]}

# rlax, multistep_test.py, TruncatedGeneralizedAdvantageEstimationTest. The advantages are by
# lambda, and were published to about three decimals.
GAE = {
    "rewards": [[0.0, 0.0, 1.0, 0.0, -0.5], [0.0, 0.0, 0.0, 0.0, 1.0]],
    "discounts": [[0.99, 0.99, 0.99, 0.99, 0.99], [0.9, 0.9, 0.9, 0.0, 0.9]],
    "values": [[1.0, 4.0, -3.0, -2.0, -1.0, -1.0], [-3.0, -2.0, -1.0, 0.0, 5.0, -1.0]],
}
GAE_ADVANTAGES = {
    1.0: [[-1.45118, -4.4557, 2.5396, 0.5249, -0.49], [3, 2, 1, 0, -4.9]],
    0.7: [[-0.676979, -5.248167, 2.4846, 0.6704, -0.49], [2.2899, 1.73, 1, 0, -4.9]],
    0.4: [[0.56731, -6.042, 2.3431, 0.815, -0.49], [1.725, 1.46, 1, 0, -4.9]],
}

# rlax, vtrace_test.py, VTraceTest, with every ratio cut at 1.
VTRACE = {
    "behaviour_logits": [
        [[8.9, 0.7], [5.0, 1.0], [0.6, 0.1], [-0.9, -0.1]],
        [[0.3, -5.0], [1.0, -8.0], [0.3, 1.7], [4.7, 3.3]],
    ],
    "target_logits": [
        [[0.4, 0.5], [9.2, 8.8], [0.7, 4.4], [7.9, 1.4]],
        [[1.0, 0.9], [1.0, -1.0], [-4.3, 8.7], [0.8, 0.3]],
    ],
    "actions": [[0, 1, 0, 0], [1, 0, 0, 1]],
    "rewards": [[-1.3, -1.3, 2.3, 42.0], [1.3, 5.3, -3.3, -5.0]],
    "discounts": [[0.0, 0.89, 0.85, 0.99], [0.88, 1.0, 0.83, 0.95]],
    "values": [[2.1, 1.1, -3.1, 0.0], [3.1, 0.1, -1.1, 7.4]],
}
VTRACE_BOOTSTRAP = [8.4, -1.2]
VTRACE_ERRORS = [
    [-1.6155143, -3.4973226, 1.8670533, 50.316002],
    [1.4662437, 3.6116405, -8.3327293e-05, -13.54],
]
VTRACE_ADVANTAGES = [
    [-1.6155143, -3.4973226, 1.8670534, 50.316002],
    [1.4662433, 3.6116405, -8.3369283e-05, -13.54],
]

# empyrical, test_stats.py, mixed_returns and negative_returns. Each has daily returns, their Sharpe
# ratio at 252 days a year, and their worst drawdown. The last is the compounded return.
PERFORMANCE = [
    ([0.01, 0.1, -0.04, 0.02, 0.03, 0.02, 0.01, -0.1], 1.7238613961706866, -0.1),
    (
        [0, -0.06, -0.07, -0.01, -0.09, -0.02, -0.06, -0.08, -0.05],
        -24.406808633910085,
        -0.365907303498736,
    ),
]

# The worked example of Bailey and López de Prado, "The Deflated Sharpe Ratio", Journal of Portfolio
# Management 40(5), 2014: a yearly Sharpe ratio of 2.5 with a variance of 0.5, at 250 days a year.
# The probabilities are by the number of tries, as they are commonly quoted from it.
DEFLATION = {
    "per_bar": 2.5 / 250**0.5,
    "variance": 0.5 / 250,
    "bars": 1250,
    "skew": -3,
    "kurtosis": 10,
}
DEFLATED = {100: 0.9004, 46: 0.9505}
