# A molecule's atomization energy, from how many atoms of each element it has.
name: molecules
task: regression
label: ATOMIZATION_ENERGY_KCAL_MOL  # a data field of each SDF record
features:  # the SDF reader counts the atoms
  count_C: number
  count_H: number
  count_O: number
  count_N: number
data:
  path: data/molecules/*.sdf.gz
split: {eval: 0.1, test: 0.1}
model: {type: network, hidden_units: [128, 64], dropout: 0.1}
gate:
  min: {r2: 0.9}
