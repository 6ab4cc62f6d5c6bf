"""How runs are scored where COCO's targets do not apply."""
