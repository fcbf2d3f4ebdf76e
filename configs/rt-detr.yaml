# RT-DETR, a closed-set detector trained on COCO.
model:
  family: detector
  pretrained: PekingU/rtdetr_r50vd
