// Google's Go SDK, driven by the calls that ../driver.py describes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"cloud.google.com/go/storage"
	"google.golang.org/api/iterator"
)

var ctx = context.Background()

func save(object *storage.ObjectHandle, offset, length int64, path string) error {
	reader, err := object.NewRangeReader(ctx, offset, length)
	if err != nil {
		return err
	}
	defer reader.Close()
	data, err := io.ReadAll(reader)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func download(bucket *storage.BucketHandle, prefix, directory string) error {
	objects := bucket.Objects(ctx, &storage.Query{Prefix: prefix})
	for {
		object, err := objects.Next()
		if errors.Is(err, iterator.Done) {
			return nil
		}
		if err != nil {
			return err
		}
		path := filepath.Join(directory, strings.TrimPrefix(object.Name, prefix))
		if err := save(bucket.Object(object.Name), 0, -1, path); err != nil {
			return err
		}
	}
}

func upload(path string, object *storage.ObjectHandle) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	writer := object.NewWriter(ctx)
	writer.ChunkSize = 4 << 20
	_, err = writer.Write(data)
	return errors.Join(err, writer.Close())
}

func perform(bucket *storage.BucketHandle, call string, arguments []string) error {
	switch call {
	case "download":
		return download(bucket, arguments[0], arguments[1])
	case "read":
		start, startErr := strconv.ParseInt(arguments[1], 10, 64)
		end, endErr := strconv.ParseInt(arguments[2], 10, 64)
		if err := errors.Join(startErr, endErr); err != nil {
			return err
		}
		return save(bucket.Object(arguments[0]), start, end-start, arguments[3])
	case "upload":
		return upload(arguments[0], bucket.Object(arguments[1]))
	case "copy":
		_, err := bucket.Object(arguments[1]).CopierFrom(bucket.Object(arguments[0])).Run(ctx)
		return err
	case "delete":
		return bucket.Object(arguments[0]).Delete(ctx)
	}
	return fmt.Errorf("there is no call %q", call)
}

// The program's argument, if any, chooses gRPC, and the call with which it reads.
func connect() (*storage.Client, error) {
	if len(os.Args) < 2 {
		return storage.NewClient(ctx)
	}
	if os.Args[1] == "BidiReadObject" {
		return storage.NewGRPCClient(ctx, storage.WithGRPCBidiReads())
	}
	return storage.NewGRPCClient(ctx)
}

func main() {
	client, err := connect()
	if err != nil {
		log.Fatal(err)
	}
	calls, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for calls.More() {
		var call []string
		if err := calls.Decode(&call); err != nil {
			log.Fatal(err)
		}
		reply := map[string]string{}
		if err := perform(client.Bucket("data"), call[0], call[1:]); err != nil {
			reply["error"] = err.Error()
		}
		if err := replies.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}
