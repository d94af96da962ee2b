# The UCI regression sets on the splits of Hernández-Lobato and Adams (2015), which has 20: seeds 0 to 19.
# `python benchmarks/peers.py uci FOLDER` writes the tables, and runs this.
data:
  concrete: concrete-{seed}.csv
  energy: energy-{seed}.csv
  kin8nm: kin8nm-{seed}.csv
  naval: naval-{seed}.csv
  power: power-{seed}.csv
  wine: wine-{seed}.csv
  yacht: yacht-{seed}.csv
methods: [auto]
seeds: [0, 1, 2]
target: y
split-column: split
