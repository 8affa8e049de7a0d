package cloudconfig

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// maxSize is far above the size of any real file. A Secret can hold only a quarter of it.
const maxSize = 4 << 20

// checkTheFile is the fix for a file that is over a limit.
const checkTheFile = "check that this is the right file"

// ReadOnce reads a file that is read only once, and so may be a pipe. Its errors
// leave out the path, which may be a secret in the wrong place.
func ReadOnce(path string) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // The operator names the file.
	if err != nil {
		return nil, explainFile(err)
	}
	defer file.Close()
	return readAll(file)
}

// ReadStandardInput is ReadOnce for a file that is given as "-".
func ReadStandardInput() ([]byte, error) { return readAll(os.Stdin) }

// readRegular is ReadOnce for a file that is read again and again. It refuses a pipe, which could keep it waiting
// for ever, even to be opened.
func readRegular(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) //nolint:gosec // The operator names the file.
	if err != nil {
		return nil, explainFile(err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && !info.Mode().IsRegular() && !info.IsDir() {
		return nil, errors.New("it is a pipe or a device; name a regular file")
	}
	return readAll(file)
}

// readFolder skips what is no regular file, as the kubelet keeps folders of its own in a mounted Secret.
func readFolder(path string) (map[string][]byte, error) {
	entries, err := os.ReadDir(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, explainFile(err)
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		inner := filepath.Join(path, entry.Name())
		if info, err := os.Stat(inner); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if files[entry.Name()], err = readRegular(inner); err != nil {
			return nil, err
		}
	}
	return files, nil
}

func readAll(file *os.File) ([]byte, error) {
	size := fmt.Sprint("more than ", maxSize>>20)
	if info, err := file.Stat(); err == nil && info.Size() > maxSize {
		size = fmt.Sprintf("%.1f", float64(info.Size())/(1<<20))
	}
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if len(data) > maxSize {
		return nil, fmt.Errorf("it has %s MiB, and the limit is %d MiB; %s", size, maxSize>>20, checkTheFile)
	}
	return data, explainFile(err)
}

func explainFile(err error) error {
	pathErr, _ := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("no such file; check the path, and that its volume is mounted")
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("permission denied; make it readable by user %d", os.Getuid())
	case pathErr != nil:
		return fmt.Errorf("%w; name a regular file", pathErr.Err)
	}
	return err
}
