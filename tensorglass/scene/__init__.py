"""What a picture is made of, and how it is rendered. It knows nothing of any one operation."""
