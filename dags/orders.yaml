# Will a recent customer order again within two weeks? Built from the order log alone.
name: orders
task: binary
label: returns
events:
  orders: {path: "data/orders/{date}.csv", time_column: ordered_at}
data:
  each: {events: orders, by: customer, active: 28d}
outcome: {events: orders, by: customer, within: 14d, take: any}
features:
  orders: {type: history, events: orders, by: customer, take: [count, since_last], over: [28d]}
  spend: {type: history, events: orders, by: customer, of: amount, take: [sum, mean], over: [7d, 28d]}
