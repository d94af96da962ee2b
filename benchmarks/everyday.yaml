# Tables of the kind that people bring, each with its test rows marked.
# `python benchmarks/peers.py everyday FOLDER` copies them, and runs this.
data:
  ames: ames.csv
  deliveries: deliveries.csv
  diamonds: diamonds.csv
  hours: hours.csv
  meats: meats.csv
  rain: rain.csv
  visits: visits.csv
  yield: yield.csv
methods: [auto]
seeds: [0]
target: y
split-column: split
