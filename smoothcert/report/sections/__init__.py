"""The sections that the reports of several job kinds share."""
