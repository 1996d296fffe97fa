"""The application: command line, study files and bundled studies."""
