name: defaults
root: store
task: regression
label: appeal
features: {size: number, colour: category}
data: {path: "days/{date}/*.csv", window_days: 5}
gate: {tolerance: 1}
