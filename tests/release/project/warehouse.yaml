name: warehouse
root: store
task: binary
label: sold
features: {size: number, colour: category}
data:
  query: select size, colour, sold from sales where day = :date
  connection: sqlite:///warehouse.db
  window_days: 5
  refresh_days: 1
gate: {tolerance: 0.1}
