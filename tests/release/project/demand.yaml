name: demand
root: store
task: forecast
label: units
features: {at: timestamp}
data: {path: demand.csv, window_days: 90}
validate: {drift: false}
forecast: {input_window: 7, horizon: 2, series_key: branch}
train: {epochs: 2}
gate: {beat_trivial: false, tolerance: 1}
