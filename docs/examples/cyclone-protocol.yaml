# The experiment of "Uncertainty Aware Tropical Cyclone Wind Speed Estimation from Satellite Data"
# (arXiv 2404.08325). It trains a ResNet-18 for each method, which takes a GPU.
#
#   uqsweep launch --config docs/examples/cyclone-protocol.yaml --data FOLDER --out table1
#   python benchmarks/cyclone_tables.py table1
#
# --min-target 34 or 64 gives Table 2 or 3. For NASA's official split in place of one by storm,
# add --split-column official_split --group track.

method: deterministic,mve,der,qr,cqr,deep_ensemble_gmm,mc_dropout_gmm,swag,laplace,bnn_vi,bnn_alpha,dkl,due,card
target: wind
min-target: 0
group: storm
# The methods as published: no bounds, and no calibration.
target-kind: real
calibrate: none

image-column: image
features: image
image-size: 224
frames: 3
frame-order: relative_time

set:
  likelihood: gaussian
  backbone: resnet18
  augment: true
  batch_size: 128
  # These two are our choice.
  pretrained: true
  lr: 0.001

# The paper's forms of these methods. Unlike a pin, a range may name a method that --method leaves out.
space:
  der: {loss: [appendix]}
  deep_ensemble_gmm: {member_weights: [independent]}

# Our choice too: each method's defaults, for at most this many epochs. More --trials tune them.
trials: 1
epochs: 100

# Tropical depression, tropical storm, and the hurricane categories 1 to 5, in knots.
slice: wind=34,64,83,96,113,137
abstain-above: 9
