"""What the readers of #PBS and #SBATCH scripts share, as do qsub's and sbatch's command lines."""
