# ImageNet's training set, a tar with one tar a class: tarloom run imagenet -i ILSVRC2012_img_train.tar -o OUT
input:
  nested: true
members:
  pattern: "**/{label}.tar/**/{id}.{ext}"
fields:
  image: {from: [jpeg, jpg]}  # add type: image to check each one
  cls: {from: label, type: class}
output:
  shuffle: 0  # the archive is sorted by class
