"""What every layer needs: errors, files, signals, the environment, plug-ins and URIs."""
