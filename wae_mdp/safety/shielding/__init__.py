"""A shield overrides the teacher where another action removes enough risk."""
