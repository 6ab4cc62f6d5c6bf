"""What each section of the report shows, as plain data. The template of the same name lays it out."""
